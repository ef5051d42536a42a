"""The transports. Protobuf types stop here."""
