"""The files of a model, in a local directory or in a repository on the hub."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from tokc.compiler.errors import CompileError, UnsupportedTokenizerError


class ModelFiles(ABC):
    @property
    @abstractmethod
    def label(self) -> str:
        """The model's name in error messages."""

    @property
    @abstractmethod
    def arguments(self) -> list[str]:
        """The arguments of `tokc compile` that select this model."""

    @abstractmethod
    def find_file(self, name: str) -> Path | None:
        """The local path of the model's file `name`, or None if it has no such file."""

    @abstractmethod
    def list_names(self) -> list[str]:
        """The sorted names of the model's files, or an empty list if they cannot be listed."""

    def describe_origin(self) -> dict[str, str | None]:
        """Entries for `Source.info`. They contain no local path, so that builds are reproducible."""
        return {}


@dataclass
class LocalDirectory(ModelFiles):
    path: Path

    @property
    def label(self) -> str:
        return str(self.path)

    @property
    def arguments(self) -> list[str]:
        return [str(self.path)]

    def find_file(self, name: str) -> Path | None:
        path = self.path / name
        if path.exists() and not path.is_file():  # Reading a pipe or a terminal would block.
            raise UnsupportedTokenizerError(str(path), "not a regular file")
        # A dangling link is reported when it is read. Skipping it could select a file with other ids.
        return path if os.path.lexists(path) else None

    def list_names(self) -> list[str]:
        # macOS writes a ._NAME file for each file that it copies to another file system.
        return sorted(path.name for path in self.path.glob("[!.]*"))


@dataclass
class HubRepository(ModelFiles):
    name: str
    revision: str | None = None
    subfolder: str | None = None
    commit: str | None = None
    """Set by the first download. Later downloads use it, so that all files come from one commit."""

    @property
    def label(self) -> str:
        return f"{self.name}/{self.subfolder}" if self.subfolder else self.name

    @property
    def arguments(self) -> list[str]:
        options = {"--revision": self.revision, "--subfolder": self.subfolder}
        return [self.name, *(f"{option}={value}" for option, value in options.items() if value)]

    def find_file(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        limit_hub_timeout()
        file_path = PurePosixPath(self.subfolder or "", name)
        try:
            path = Path(hf_hub_download(self.name, str(file_path), revision=self.commit or self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise CompileError(
                f"{self.name} is gated: accept its terms on the hub, then run `hf auth login`"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise CompileError(f"{self.name} has no revision {self.revision!r}") from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise CompileError(
                f"{self.name}: no such file, directory or hub model. For a private model, run `hf auth login`."
            ) from error
        except MemoryError:
            raise
        except Exception as error:  # The client propagates the errors of its HTTP and storage libraries.
            cause = (isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error
            if self._is_absent(str(file_path), cause):
                return None
            reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
            raise CompileError(
                f"{self.name}: no such file or directory, and {file_path} could not be downloaded from the hub. "
                f"Check the name and the connection, or pass the path of a downloaded file. ({reason})"
            ) from error
        self.commit = path.parents[len(file_path.parts) - 1].name  # The cache's layout is snapshots/COMMIT/FILE_PATH.
        return path

    def describe_origin(self) -> dict[str, str | None]:
        return {"source": self.name, "hub_commit": self.commit}

    def _is_absent(self, file_path: str, failure: BaseException) -> bool:
        """Whether a download failed because the file does not exist, as opposed to a connection error."""
        from huggingface_hub import constants, errors, try_to_load_from_cache

        if isinstance(failure, errors.HfHubHTTPError):  # A mirror gives only the status.
            return failure.response.status_code == HTTPStatus.NOT_FOUND
        if constants.HF_HUB_OFFLINE and self.commit:  # The cached snapshot then acts as the model's directory.
            return True
        # The cache records the files that an earlier request found absent.
        cached = try_to_load_from_cache(self.name, file_path, revision=self.commit or self.revision)
        return cached is not None and not isinstance(cached, str)

    def list_names(self) -> list[str]:
        from huggingface_hub import list_repo_tree

        try:
            entries = list_repo_tree(self.name, self.subfolder, revision=self.commit or self.revision)
            return sorted(PurePosixPath(entry.path).name for entry in entries)
        except Exception:  # Mirrors and offline mode cannot list files.
            return []


def limit_hub_timeout() -> int:
    """The hub's client raises OverflowError if HF_HUB_ETAG_TIMEOUT exceeds what `poll` accepts, about 24 days."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, (2**31 - 1) // 1000)
    return constants.HF_HUB_ETAG_TIMEOUT
