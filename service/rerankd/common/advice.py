"""What a command tells its user when a server could not be reached, or turned it away."""


def advice(code: str, message: str, target: str) -> str:
    """`code` is the name of a gRPC status."""
    match code:
        case "UNAVAILABLE":
            # gRPC nests its reasons, and the last is the one that means something.
            cause = message.rpartition(": ")[2]
            if any(word in message.lower() for word in ("handshake", "ssl", "tls", "peer name")):
                return f"TLS with {target} failed ({cause}); check the --tls flags against the server's settings"
            return (
                f"no server is ready at {target} ({cause}); start one with `rerankd serve`, "
                "or check --target and the --tls flags"
            )
        case "UNAUTHENTICATED":
            return f"{message} ({code} from {target}); give one with --api-key-file or RERANKD_API_KEY"
        case "UNIMPLEMENTED":
            return f"the gRPC server at {target} is not rerankd; check --target"
        case _:
            return f"{message} ({code} from {target})"
