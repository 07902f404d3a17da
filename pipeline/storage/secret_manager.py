"""Fetches S3 credentials from Google Cloud Secret Manager, for Beam's --aws_credentials_secret_manager."""

import json
import os

from pipeline.errors import SettingsError

_FLAG = "--aws_credentials_secret_manager"
_MANAGER = "GoogleCloudSecretManager"


def fetch_secret(manager: str, specification: str) -> str:
    """The secret that a credential flag names. Messages never quote the flag, which may be a key by mistake."""
    if manager.strip().lower() != _MANAGER.lower():
        raise SettingsError(f"{_FLAG} names a manager that cannot hold S3's credentials", f"Use {_MANAGER}.")
    try:
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError
        from google.cloud.secretmanager import SecretManagerServiceClient
    except ImportError as error:
        raise SettingsError(f"{_FLAG} needs the gcp extra", 'In the checkout, run: pip install ".[gcp]"') from error
    try:
        name = _version_name(specification)
        response = SecretManagerServiceClient().access_secret_version(request={"name": name})
    except (GoogleAPIError, GoogleAuthError) as error:
        raise SettingsError(
            f"a secret for {_FLAG} cannot be read: {error}", "Check its name, and your access to it."
        ) from error
    return str(response.payload.data.decode())


def _version_name(specification: str) -> str:
    """The full name of the secret's version, from JSON with `version_name`, or with `name`, `project`, `version`."""
    import google.auth

    try:
        fields = json.loads(specification)
        if "version_name" in fields:
            return str(fields["version_name"])
        name = fields["name"]
    except (ValueError, KeyError, TypeError):
        raise SettingsError(
            f"with {_FLAG}, each credential flag must name a secret",
            """Write it as '{"name": "SECRET", "project": "PROJECT"}'.""",
        ) from None
    project = fields.get("project") or os.environ.get("GOOGLE_CLOUD_PROJECT") or os.environ.get("GCP_PROJECT")
    return f"projects/{project or google.auth.default()[1]}/secrets/{name}/versions/{fields.get('version', 'latest')}"
