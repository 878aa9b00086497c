"""Two publishers' keys, and a function that signs a plugin's text."""

from datetime import UTC, datetime

from isobooth.bundling import Bundle
from isobooth.bundling.signing import derive_public_key, generate_private_key, sign_bundle

PRIVATE_KEY, OTHER_PRIVATE_KEY = generate_private_key(), generate_private_key()
PUBLIC_KEY, OTHER_PUBLIC_KEY = derive_public_key(PRIVATE_KEY), derive_public_key(OTHER_PRIVATE_KEY)


def sign_text(text, private_key=PRIVATE_KEY, day=1):
    """Returns `text` signed on `day` of January 2027."""
    return sign_bundle(Bundle(text), private_key, datetime(2027, 1, day, tzinfo=UTC)).text
