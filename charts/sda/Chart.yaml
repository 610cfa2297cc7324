apiVersion: v2
name: sda
description: The ingest pipeline of a Federated EGA node
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
