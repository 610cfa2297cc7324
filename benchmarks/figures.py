"""Collecting figures, and printing them as the tables of docs/performance.md."""

import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    unit: str = ""
    yardstick: str = ""
    at_least: float | None = None
    at_most: float | None = None

    def verdict(self, value):
        if not (target := self.at_least or self.at_most):
            return ""
        met = value >= target if self.at_least else value <= target
        return f"{target:g}" if met else f"{target:g}, **missed**"


class Bench:
    def __init__(self, runs):
        self.runs = range(runs)
        self._figures = defaultdict(list)
        self._cpu = defaultdict(lambda: defaultdict(list))

    def record(self, figure, value):
        self._figures[figure].append(value)
        print(f"{figure.work}: {value:.3g} {figure.unit}", file=sys.stderr)

    def record_rates(self, runs, rates):
        for name, rate in rates.items():
            self.record(Figure(f"{name}, in those {runs} runs", "MB/s"), rate / 1e6)

    def record_cpu(self, per, before, after, amount):
        for process in after:
            self._cpu[per][process].append((after[process] - before[process]) / amount)

    def print(self):
        print("| Work | Yardstick | Median | Range | Target |\n|" + " --- |" * 5)
        for figure, values in self._figures.items():
            median = statistics.median(values)
            spread = f"{number(min(values))} to {number(max(values))}" if len(values) > 1 else "one run"
            result = f"{number(median)} {figure.unit}".strip()
            cells = figure.work, figure.yardstick, result, spread, figure.verdict(median)
            print(f"| {' | '.join(cells)} |".replace("  ", " "))
        if self._cpu:
            print(f"\n| CPU of | {' | '.join(self._cpu)} |\n| --- |{' --- |' * len(self._cpu)}")
        for process in dict.fromkeys(process for column in self._cpu.values() for process in column):
            cells = (f"{statistics.median(column[process] or [0]):.2f}" for column in self._cpu.values())
            print(f"| {process} | {' | '.join(cells)} |")


def number(value):
    return f"{value:,.0f}" if value >= 20 else f"{value:.2f}"
