from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The package that each source directory is installed as.
PACKAGES = {"runtime": "tokc", "compiler": "tokc.compiler", "templates": "tokc.templates"}
EXAMPLE = ROOT / "examples" / "tokenizer.json"
