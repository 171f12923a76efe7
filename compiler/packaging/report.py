"""The compiler's analysis of a tokenizer, as JSON values. Each package's manifest.json keeps a copy."""

from typing import TYPE_CHECKING, Any

from tokc.compiler.packaging.report_keys import APPLIES_KEY, JSON_PATH_KEY, OPTIMIZATIONS_KEY
from tokc.templates.compiled_package.chat.templates import compile_chat_template
from tokc.templates.compiled_package.special_tokens import find_markup_tokens

if TYPE_CHECKING:
    from tokc.compiler.analysis.plan import Plan
    from tokc.compiler.codegen.image import Image
    from tokc.compiler.ir.spec import Spec
    from tokc.source import Source

_GLOBAL_FUNCTIONS = {"cycler", "dict", "joiner", "namespace", "raise_exception", "range", "strftime_now"}


def build_report(source: Source, spec: Spec, plan: Plan, image: Image) -> dict[str, Any]:
    """The keys are part of the stored manifest format."""
    return {
        "pipeline": [
            {JSON_PATH_KEY: json_path, "description": description}
            for json_path, description in spec.component_summaries
        ],
        OPTIMIZATIONS_KEY: [
            {"topic": remark.topic, APPLIES_KEY: remark.applies, "detail": remark.detail} for remark in plan.remarks
        ],
        "tables": dict(image.sizes),
        "notes": [*source.notes, *spec.notes],
        "chat_templates": [_describe_chat_template(spec, *item) for item in spec.config.chat_templates.items()],
        "fingerprint": image.fingerprint,
    }


def _describe_chat_template(spec: Spec, name: str, template_source: str) -> dict[str, Any]:
    template = compile_chat_template(name, template_source)
    return {
        "name": name,
        "refusal": template["refusal"],
        "variables": sorted(set(template["variables"]) - _GLOBAL_FUNCTIONS),
        "control_tokens": sorted(
            find_markup_tokens([template], (token["content"] for token in spec.description["added_tokens"]))
        ),
        "assistant_mask": "generation blocks" if template["has_generation_blocks"] else "inferred",
    }
