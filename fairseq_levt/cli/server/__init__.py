"""The HTTP server of `fairseq-levt serve`. It needs the `server` extra."""
