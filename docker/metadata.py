"""Prints metadata.json from the declared settings: python docker/metadata.py > docker/metadata.json"""

import json
from typing import Any

from pipeline.cli.flag_parser import describe
from pipeline.config import Config
from pipeline.config.declaration import Declaration, declarations, defaults
from pipeline.config.values import switch

REQUIRED = ("input_dir", "output_dir")
# The launcher sets the runner and must write a job; its disk and its cores are not the job's.
LEFT_OUT = ("runner", "ray_address", "processes", "dry_run", "show", "log_file")
RENAMED = {"labels": "class_labels"}  # the launcher passes the job's own labels under the first name


def parameter(name: str, declared: Declaration) -> dict[str, Any]:
    about = describe(name, declared, None if name in REQUIRED else defaults(Config)[name])
    if declared.parse is switch:
        about += " true or false."
    elif declared.placeholder.startswith("{"):
        about += f" One of {declared.placeholder.strip('{}').replace(',', ', ')}."
    elif declared.many:
        about += " Several are separated by spaces."
    name = RENAMED.get(name, name)
    return {"name": name, "label": name.replace("_", " "), "helpText": about, "isOptional": name not in REQUIRED}


if __name__ == "__main__":
    parameters = [parameter(name, declared) for name, declared in declarations(Config).items() if name not in LEFT_OUT]
    description = "Text corpora in, training-ready TFRecords out, with every token accounted for."
    print(json.dumps({"name": "tfrecord-pipeline", "description": description, "parameters": parameters}, indent=2))
