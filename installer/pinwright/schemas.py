"""What the schemas of all that Pinwright reads and stores share."""

from pydantic import BaseModel, ConfigDict

SCHEMA = 1


class Strict(BaseModel):
    """An unknown key is a mistake. Validators are built at first use, so that a command pays only for its own."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)
