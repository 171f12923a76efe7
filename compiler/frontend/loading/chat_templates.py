"""Reads a model's chat templates, with transformers' rules of precedence."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

from tokc.compiler.errors import CompileError
from tokc.compiler.frontend.loading.files import decode_text, parse_json, read_file
from tokc.compiler.frontend.loading.model_config import ModelSettings, parse_token
from tokc.compiler.frontend.loading.model_files import HubRepository, LocalDirectory, ModelFiles
from tokc.source import TOKEN_ROLES, Source

_TEMPLATE_DIRECTORY = "additional_chat_templates"


def add_chat_templates(source: Source, settings: ModelSettings, template_path: Path | None) -> Source:
    """`template_path` replaces the model's own templates."""
    if template_path is not None:
        templates = read_template_file(template_path, str(template_path))
        source = replace(source, info=source.info | {"chat_template_file": template_path.name})
    else:
        templates = _read_model_templates(settings.model_files, settings) if settings.model_files else {}
    variables = _read_token_variables(settings)
    return replace(source, config=replace(source.config, chat_templates=templates, chat_variables=variables))


def _read_model_templates(model_files: ModelFiles, settings: ModelSettings) -> dict[str, str]:
    """Jinja files come first, then tokenizer_config.json, then the chat_template.json of a multimodal processor."""
    file_names = {"default": "chat_template.jinja"}
    file_names |= {name: f"{_TEMPLATE_DIRECTORY}/{name}.jinja" for name in _list_additional_names(model_files)}
    templates = {
        name: _read_jinja_file(path, f"{model_files.label}/{file_name}")
        for name, file_name in file_names.items()
        if (path := model_files.find_file(file_name))
    }
    label = f"{model_files.label}/tokenizer_config.json"
    templates = templates or _parse_config_entry(settings.tokenizer_config.get("chat_template"), label)
    if not templates and (path := model_files.find_file("chat_template.json")):
        return read_template_file(path, f"{model_files.label}/chat_template.json")
    return templates


def _list_additional_names(model_files: ModelFiles) -> list[str]:
    if isinstance(model_files, HubRepository):
        subfolder = str(PurePosixPath(model_files.subfolder or "", _TEMPLATE_DIRECTORY))
        # A mirror or the offline cache cannot list files, so the one name that is selected implicitly is tried.
        file_names = replace(model_files, subfolder=subfolder).list_names() or ["tool_use.jinja"]
    else:
        file_names = LocalDirectory(Path(model_files.label, _TEMPLATE_DIRECTORY)).list_names()
    return [name.removesuffix(".jinja") for name in file_names if name.endswith(".jinja")]


def read_template_file(path: Path, label: str) -> dict[str, str]:
    """A file whose label ends in .json is a configuration with a "chat_template" entry. Any other is Jinja."""
    if not label.lower().endswith(".json"):
        return {"default": _read_jinja_file(path, label)}
    config = parse_json(read_file(path, label), label, strict=False)
    if not (templates := _parse_config_entry(config.get("chat_template"), label)):
        raise CompileError(f'{label}: the file has no "chat_template" entry')
    return templates


def _read_jinja_file(path: Path, label: str) -> str:
    """Line endings are translated as Python's text mode does it for transformers."""
    return decode_text(read_file(path, label), label).replace("\r\n", "\n").replace("\r", "\n")


def _parse_config_entry(entry: object, label: str) -> dict[str, str]:
    if isinstance(entry, list) and all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in entry):
        entry = {item["name"]: item.get("template") for item in entry}
    templates = {} if not entry else {"default": entry} if isinstance(entry, str) else entry
    if not isinstance(templates, dict) or not all(isinstance(source, str) for source in templates.values()):
        raise CompileError(
            f'{label}: "chat_template" must be a string, or a list of objects with "name" and "template"'
        )
    return templates


def _read_token_variables(settings: ModelSettings) -> dict[str, str]:
    variables = {
        f"{role}_token": token["content"]
        for role, token in settings.get_named_tokens(()).items()
        if role not in TOKEN_ROLES
    }
    extra_tokens = settings.tokenizer_config.get("extra_special_tokens")
    for name, value in extra_tokens.items() if isinstance(extra_tokens, dict) else ():
        if token := parse_token(value, is_special=True):
            variables[name] = token["content"]
    return variables
