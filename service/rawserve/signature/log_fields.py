"""The fields that the prediction log adds to each row. The service writes them, and training passes over them."""

LOG_FIELDS = ("_time", "_model", "_version", "_request_id", "_row", "_prediction")
