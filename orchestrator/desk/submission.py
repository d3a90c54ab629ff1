"""What a server says of Runs that it has been asked to check."""

from pydantic import Field

from orchestrator.spec.data import Data
from orchestrator.spec.policy import Files


class Checked(Data):
    name: str
    tenant: str
    digest: str = Field(description="Of the models, policies, skills and settings that the Run would be pinned to.")
    files: list[Files] = Field(description="What its policies withhold, so that it need not be uploaded.")
    disk: int = Field(description="How many bytes its inputs may take.")


class Preview(Data):
    items: list[Checked]
    cursor: int = Field(description="Of the newest event, from which Runs that are submitted next can be followed.")
    max_upload: int
