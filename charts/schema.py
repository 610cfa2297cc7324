"""The source of sda/values.schema.json, which `make docs` writes."""

import json
import re
from pathlib import Path

import yaml

from notify.subscribers import Subscriber
from sda_common.sources import Source

CHART = Path(__file__).parent / "sda"
NEEDS = yaml.safe_load((CHART / "needs.yaml").read_text())

# The chart has values for these, and a second way to set them would leave the mounts and policies behind.
_SET_BY_THE_CHART = re.compile(
    r"SDA_(DATABASE|BROKER|CENTRAL|DIRECTORY(?!_CACHE)|DEMO|LINK|LOGINS|HTTP|API|DRAIN|MEMORY|PRIVATE|KEY|PUBLIC|CACHE|NOTIFY_SUBSCRIBERS)_"
    r"|SDA_SFTP_(HOST|PORT|ADDRESS)|SDA_S3_INBOX_(?!ABANDONED)|SDA_OIDC_|SDA_STANDALONE|SDA_SOURCES_FILE"
    r"|SDA_\w+_(LOCATION|READ_ONLY|MAX_GB|S3_\w+)$|SDA_(INBOX|ARCHIVE|BACKUP|CATALOG)_TLS_"
)

TEXT, SWITCH, ANY_MAP = {"type": "string"}, {"type": "boolean"}, {"type": "object"}
NAME = {"type": "string", "minLength": 1}
HOST = {"type": "string", "pattern": r"^([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])$"}
PREFIX = {"type": "string", "pattern": "^[a-z][a-z0-9_]{0,39}$"}
TEXTS = {"type": "object", "additionalProperties": TEXT}


def fields(*required, **properties):
    rules = {"type": "object", "additionalProperties": False, "properties": properties}
    return rules | ({"required": list(required)} if required else {})


def optional(*required, **properties):
    """A part whose required values are so only if it is enabled."""
    rules = {"if": {"properties": {"enabled": {"const": True}}}, "then": {"required": list(required)}}
    return fields(enabled=SWITCH, **properties) | rules


def list_of(item, at_least=0):
    return {"type": "array", "items": item} | ({"minItems": at_least} if at_least else {})


def whole(minimum, **limits):
    return {"type": "integer", "minimum": minimum, **limits}


def each_like(model):
    """Only the names. The daemon judges the values at its start."""
    return {"type": "object", "additionalProperties": fields(**dict.fromkeys(model.model_fields, True))}


def defined(name):
    return {"$ref": f"#/definitions/{name}"}


PORT = whole(1, maximum=65535)
PEERS = list_of(fields(ipBlock=ANY_MAP, namespaceSelector=ANY_MAP, podSelector=ANY_MAP) | {"minProperties": 1})
CERTIFICATES = {"caSecret": NAME, "clientSecret": NAME}
SERVER = {"host": HOST, "port": PORT, "owner": NAME, "tls": fields(enabled=SWITCH, **CERTIFICATES), "peers": PEERS}
S3 = fields(
    *("endpoint", "bucket", "readSecret"),
    endpoint={"type": "string", "pattern": "^https?://"},
    bucket={"type": "string", "pattern": "^[^:/]+(/.*)?$"},
    region=NAME,
    readSecret=NAME,
    writeSecret=NAME,
    tls=fields(**CERTIFICATES),
    peers=PEERS,
)
DIRECTORY = fields(
    "url",
    "user",
    url={"type": "string", "pattern": r"^https?://.*\{user\}"},
    user=NAME,
    tls=fields(**CERTIFICATES),
    peers=PEERS,
)
OIDC = optional(
    *("issuer", "clientId", "secret"),
    issuer={"type": "string", "pattern": "^https://"},
    **dict.fromkeys(["name", "clientId", "deviceClientId", "secret"], NAME),
    tls=fields(**CERTIFICATES),
    peers=PEERS,
)
STORAGE = fields(claim=NAME, subPath=TEXT, s3=S3) | {"oneOf": [{"required": ["claim"]}, {"required": ["s3"]}]}
FOR_COPIES = STORAGE | fields(**STORAGE["properties"], readOnly=SWITCH, maxGB={"type": "number", "exclusiveMinimum": 0})
EGRESS = list_of(fields(to=PEERS, ports=list_of(ANY_MAP)))
PROBE = fields(
    **dict.fromkeys(["initialDelaySeconds", "periodSeconds", "timeoutSeconds", "failureThreshold"], whole(0))
)
AMOUNTS = fields(**{name: {"type": ["string", "number"]} for name in ("cpu", "memory", "ephemeral-storage")})
SERVICE = fields(type={"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}, port=PORT, annotations=TEXTS)


def daemon(variables):
    """A secret can be given only as a file, so that it stays out of the values."""
    settings = [name for name in variables if f"{name}_FILE" not in variables and not _SET_BY_THE_CHART.match(name)]
    return fields(
        enabled=SWITCH,
        replicas=whole(0),
        resources=fields(requests=AMOUNTS, limits=AMOUNTS),
        drainSeconds=whole(0),
        maxUnavailable={"type": ["integer", "string"]},
        spreadOver=list_of(NAME),
        probes=fields(**dict.fromkeys(["startup", "liveness", "readiness"], defined("probe"))),
        autoscaling=fields(enabled=SWITCH, maxReplicas=whole(1), messagesPerReplica=whole(1)),
        settings=fields(**dict.fromkeys(settings, defined("setting"))),
        secret=TEXT,
        claims=TEXTS | {"propertyNames": {"pattern": "^[a-z0-9-]+$"}},
        egress=EGRESS,
        nodeSelector=TEXTS,
        tolerations=list_of(ANY_MAP),
        podAnnotations=TEXTS,
    )


def values():
    def of(needs):
        unscalable = {"properties": {"autoscaling": False}}
        return defined("daemon") if "queue" in needs else {"allOf": [defined("daemon"), unscalable]}

    ports = [name for needs in NEEDS["daemons"].values() for name in needs.get("ports", ())]
    return fields(
        *("image", "logins", "keys", "database", "broker", "central", "storage"),
        image=fields(
            "repository",
            repository=NAME,
            tag=TEXT,
            digest={"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
            pullSecrets=list_of(NAME),
        ),
        logins=fields("secret", secret=NAME, prefix=PREFIX, download=SWITCH),
        keys=fields("secret", "files", secret=NAME, files=list_of(NAME, at_least=1), passphrase=TEXT),
        database=fields("host", name=NAME, **SERVER),
        broker=fields("host", managementPort=PORT, vhost=NAME, **SERVER),
        standalone=fields(enabled=SWITCH, automatic=SWITCH, idPrefix=NAME),
        central=fields(secret=NAME, queue=NAME, exchange=NAME),
        storage=fields("inbox", inbox=defined("storage"), catalog=defined("storage"))
        | {"patternProperties": {"^(archive|backup)(-([2-9]|[1-9][0-9]+))?$": FOR_COPIES}},
        defaults=defined("daemon"),
        daemons=fields(**{name: of(needs) for name, needs in NEEDS["daemons"].items()}),
        podSecurityContext=fields(
            **dict.fromkeys(["runAsUser", "runAsGroup", "fsGroup"], whole(1)),
            supplementalGroups=list_of(whole(0)),
            fsGroupChangePolicy={"enum": ["OnRootMismatch", "Always"]},
        ),
        listenOn={"enum": ["0.0.0.0", "::"]},
        networkPolicy=fields(enabled=SWITCH, **dict.fromkeys(["dns", "metrics", *ports], PEERS)),
        services=fields(**dict.fromkeys(ports, SERVICE)),
        ingress=optional("host", "tlsSecret", host=HOST, tlsSecret=NAME, className=TEXT, annotations=TEXTS),
        sftp=optional("secret", "directory", address=NAME, secret=NAME, directory=DIRECTORY),
        s3Inbox=optional("url", url={"type": "string", "pattern": "^https://[^/]+/?$"}, tlsSecret=NAME),
        oidc=OIDC,
        trustedProxies=list_of(NAME),
        keda=fields(secret=NAME),
        shell=fields(withKey=SWITCH, withWriteAccess=SWITCH, exportClaim=TEXT, egress=EGRESS),
        monitoring=fields(serviceMonitor=SWITCH, rules=SWITCH, dashboard=SWITCH, labels=TEXTS),
        sources=each_like(Source),
        subscribers=each_like(Subscriber),
        **{"global": ANY_MAP},
    )


def schema(variables):
    definitions = {
        "daemon": daemon(variables),
        "probe": PROBE,
        "setting": {"type": ["string", "number", "boolean"]},
        "storage": STORAGE,
    }
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": "Generated from charts/schema.py."}
    return json.dumps(about | values() | {"definitions": definitions}, indent=1) + "\n"
