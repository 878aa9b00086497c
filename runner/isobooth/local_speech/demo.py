"""Synthesises a sentence with the `openai-voice` plugin and the local server, then transcribes the result."""

import sys
from pathlib import Path

from isobooth import IsoboothError, Receipt, Runner
from isobooth.local_speech import running_server

SENTENCE = "[happy] Good morning. The program you're listening to cannot read your files."
OUTPUT_PATH = Path("out/demo.wav")


def main() -> None:
    """Runs the demo, writes `OUTPUT_PATH`, and prints the word timings, the transcript and both receipts."""
    print("Starting the local speech server. The first run downloads a voice of about 60 MB.", flush=True)
    with running_server() as origin, Runner(routes={"api.openai.com": origin}) as runner:
        print(f"Loading the openai-voice plugin, with api.openai.com routed to {origin}.")
        provider = runner.load("openai-voice").provider({"apiKey": "the-local-server-takes-any-key"})

        print(f"\nspeak: {SENTENCE}")
        speech = provider.speak(SENTENCE, voice="nova")
        OUTPUT_PATH.parent.mkdir(exist_ok=True)
        OUTPUT_PATH.write_bytes(speech.wav())
        cue_names = ", ".join(cue.name for cue in speech.cues)
        print(f"  wrote {OUTPUT_PATH} ({speech.duration_seconds:.2f} s); cues: {cue_names}")
        for word in speech.words:
            print(f"  {word.start_seconds:5.2f} to {word.end_seconds:4.2f} s  {word.text}")
        _print_receipt(speech.receipt)

        print(f"\ntranscribe: {OUTPUT_PATH}")
        transcript = provider.transcribe(OUTPUT_PATH)
        print(f"  heard: {transcript.text}")
        print(f"  billed {transcript.billed_seconds:g} s for a clip of {transcript.clip_seconds:.2f} s")
        _print_receipt(transcript.receipt)


def _print_receipt(receipt: Receipt) -> None:
    print(f"  receipt: {1000 * receipt.cpu_seconds:.0f} ms of CPU; settings read: {', '.join(receipt.settings_read)}")
    for request in receipt.requests:
        sizes = f"{request.bytes_sent:,} bytes sent, {request.bytes_received:,} received"
        print(f"    {request.method} {request.host}{request.path}: {request.status}, {sizes}, {request.seconds:.2f} s")


if __name__ == "__main__":
    try:
        main()
    except (IsoboothError, OSError) as error:
        sys.exit(f"isobooth: {error}")
