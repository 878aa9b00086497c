"""The vendors' mock servers, by plugin name."""

from tests.plugins.mock_servers.assemblyai import AssemblyAIMock
from tests.plugins.mock_servers.azure import AzureMock
from tests.plugins.mock_servers.cartesia import CartesiaMock
from tests.plugins.mock_servers.deepgram import DeepgramMock
from tests.plugins.mock_servers.elevenlabs import ElevenLabsMock
from tests.plugins.mock_servers.google import GoogleMock
from tests.plugins.mock_servers.openai import OpenAIAudioMock, OpenAICompatibleMock, OpenAIRealtimeMock
from tests.plugins.mock_servers.polly import PollyMock

MOCK_SERVERS = {
    mock_class.plugin: mock_class
    for mock_class in (
        OpenAIAudioMock,
        OpenAIRealtimeMock,
        OpenAICompatibleMock,
        ElevenLabsMock,
        DeepgramMock,
        AzureMock,
        CartesiaMock,
        GoogleMock,
        PollyMock,
        AssemblyAIMock,
    )
}
PRODUCTION = [name for name in MOCK_SERVERS if name != "openai-voice"]
