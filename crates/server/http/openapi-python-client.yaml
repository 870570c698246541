# For `openapi-python-client generate --config`, which must be told that these two media types are bytes.
content_type_overrides:
  application/vnd.wadi.batches: application/octet-stream
  application/x-ndjson: application/octet-stream
