"""The errors that stop a job. Each message names the cause and its location."""


class CorpusError(Exception):
    """The inputs, the options or the output directory cannot be used."""


class BadRecordError(CorpusError):
    """A record cannot be encoded. `line` is 1-based; in Parquet it is a row number, and `unit` is "row"."""

    def __init__(self, path: str, line: int, reason: str, unit: str = "line") -> None:
        super().__init__(path, line, reason, unit)
        self.path, self.line, self.reason, self.unit = path, line, reason, unit

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.line}: {self.reason} (--skip-bad skips bad records)"


class ChangedError(CorpusError):
    """The output directory holds shards that this job would not have written."""

    def __str__(self) -> str:
        return f"{self.args[0]}. Choose another output directory, or replace its shards with --overwrite."
