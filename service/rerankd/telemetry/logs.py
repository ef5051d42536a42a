"""The process's log, as text or JSON. A line about a call carries its request and trace ids."""

import json
import logging
from datetime import UTC, datetime

from rerankd.telemetry.call import current_call


def _fields(record: logging.LogRecord) -> dict[str, object]:
    call = current_call.get()
    ids = {"request_id": call.request_id, "trace_id": call.trace_id} if call else {}
    return {name: value for name, value in {**ids, **getattr(record, "fields", {})}.items() if value is not None}


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Quoted, since a caller chooses the request id and could otherwise forge a line with it.
        fields = "".join(f" {name}={json.dumps(value)}" for name, value in _fields(record).items())
        return f"{self.formatTime(record)} {record.levelname} {record.message}{fields}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logging(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("rerankd").setLevel(level.upper())
    logging.captureWarnings(True)
    # It warns of a malformed tracestate header on every call that sends one.
    logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)
