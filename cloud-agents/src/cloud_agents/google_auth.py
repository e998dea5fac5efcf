"""Application Default Credentials, with the file and the project taken from the settings."""

import google.auth
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError

from cloud_agents.errors import AgentError
from cloud_agents.settings.groups import ModelSettings

SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)


class GoogleCredentialsError(AgentError):
    """No usable Application Default Credentials were found."""


def google_credentials(settings: ModelSettings) -> tuple[Credentials, str | None]:
    """The credentials and the project. This blocks, and may ask the metadata server."""
    try:
        if file := settings.google_application_credentials:
            credentials, project = google.auth.load_credentials_from_file(str(file), _SCOPES)  # type: ignore[no-untyped-call]
        else:
            credentials, project = google.auth.default(_SCOPES)
    except (GoogleAuthError, OSError) as error:
        raise GoogleCredentialsError(f"No usable Google credentials: {error} {SIGN_IN}") from error
    return credentials, settings.google_cloud_project or project
