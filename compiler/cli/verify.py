"""`tokc verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tokc.compiler.cli.arguments import add_source_options, load_matching_source, load_tokenizer, text_files_argument
from tokc.compiler.cli.terminal import escape_unprintable
from tokc.compiler.errors import CompileError

if TYPE_CHECKING:
    from tokc.api import Tokenizer
    from tokc.compiler.verify.references import Reference
    from tokc.source import Source


@click.command("verify")
@click.argument("name")
@click.argument("source")
@text_files_argument
@click.option(
    "--splices",
    type=click.IntRange(0),
    default=10_000,
    show_default=True,
    help="The number of texts to generate from parts of the edge cases.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="Seed of the generated inputs.")
@click.option("--quick", is_flag=True, help="Test every 97th code point and entry, and a tenth of the splices.")
@add_source_options
def run_command(
    name: str, source: str, files: tuple[Path, ...], splices: int, seed: int, quick: bool, **options: Any
) -> None:
    """Compare the compiled tokenizer NAME with the reference library on SOURCE.

    Each kernel that this CPU has is tested on edge cases, every vocabulary entry, every code point in context and
    each TEXT_FILE. Chat templates are compared with transformers, if it is installed.
    Exits with 1 on a difference, which it minimizes and prints, or if too few calls could be compared.
    """
    from rich.console import Console

    from tokc.compiler.frontend.loading.documents import read_documents
    from tokc.compiler.verify import MIN_COMPARISON_COUNT, suites
    from tokc.compiler.verify.comparison import compare_with_reference
    from tokc.compiler.verify.references import load_reference

    tokenizer = load_tokenizer(name)
    documents = [(click.format_filename(path), read_documents([path])) for path in files]
    loaded_source = load_matching_source(tokenizer, source, options)
    reference = load_reference(loaded_source)
    stride = 97 if quick else 1
    # Each suite's label, its calls, and the minimum number of encode calls and of decode calls that must be compared.
    # Every suite needs one comparison.
    suite_calls = [
        (
            "edge cases",
            suites.generate_edge_case_calls(reference, splices // 10 if quick else splices, seed),
            MIN_COMPARISON_COUNT,
        ),
        *((label, suites.generate_document_calls(reference, texts), 0) for label, texts in documents),
        ("vocabulary", suites.generate_vocabulary_calls(reference, stride), 0),
        ("code points", suites.generate_code_point_calls(stride), 0),
    ]
    unchecked_labels = []
    for label, calls, min_call_count in suite_calls:
        with Console(stderr=True).status("Comparing"):
            comparison = compare_with_reference(tokenizer, reference, calls)
        if comparison.difference is not None:
            click.echo(f"{escape_unprintable(label)}: differs. {comparison.difference}")
            raise SystemExit(1)
        click.echo(escape_unprintable(f"{label}: {comparison}"))
        if not comparison.compared_count or comparison.get_min_encode_decode_count() < min_call_count:
            unchecked_labels.append(label)
    unchecked_labels += _verify_chat_templates(tokenizer, loaded_source, reference, seed)
    if unchecked_labels:
        raise CompileError(f"too few calls could be compared with {reference.name} in: {', '.join(unchecked_labels)}")
    click.echo(f"{name} agrees with {reference.name} on these kernels: {', '.join(tokenizer.isas)}")


def _verify_chat_templates(tokenizer: Tokenizer, source: Source, reference: Reference, seed: int) -> list[str]:
    """Returns the labels of the templates for which no conversation could be compared."""
    from tokc.compiler.verify.chat import compare_chat_template, load_chat_reference
    from tokc.templates.compiled_package.chat.templates import compile_chat_template

    templates = getattr(tokenizer, "chat_templates", {})  # A package of release 0.1.0 has no chat methods.
    is_overridden = "chat_template_file" in tokenizer.info and "chat_template_file" not in source.info
    if templates != source.config.chat_templates and not is_overridden:
        click.echo(
            f"Note: the chat templates of {tokenizer.name} differ from the source's. Compile it again.", err=True
        )
    try:
        render = load_chat_reference(tokenizer, source.config.chat_variables) if templates else None
    except ImportError:
        click.echo(
            "Note: the chat templates were NOT compared. That needs transformers: pip install transformers", err=True
        )
        render = None
    if render is None:
        return []
    unchecked_labels = []
    for name, template in templates.items():
        label = f"chat template {name!a}"
        if refusal := compile_chat_template(name, template)["refusal"]:
            click.echo(escape_unprintable(f"{label}: NOT compared, because it was refused ({refusal})"))
            continue
        comparison = compare_chat_template(tokenizer, name, render, reference, seed)
        if comparison.difference is not None:
            click.echo(f"{label}: differs.{comparison.difference}")
            raise SystemExit(1)
        click.echo(f"{label}: {comparison}")
        if not comparison.rendered_count:
            unchecked_labels.append(label)
    return unchecked_labels
