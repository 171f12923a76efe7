"""The JSON keys whose public names differ from the terms in the code. Manifests and `--json` output contain them."""

JSON_PATH_KEY = "place"
OPTIMIZATIONS_KEY = "fast_paths"
APPLIES_KEY = "taken"
DIRECTORY_KEY = "folder"
PRE_TOKEN_INDEX_KEY = "piece"
