"""stream.py SDK URL KEY [URL KEY]...: makes a call for each pair, and shows pieces as they come."""

import importlib
import sys

name, *calls = sys.argv[1:]
sdk = importlib.import_module(name)
prompt = {"model": "test", "max_tokens": 9, "messages": [{"role": "user", "content": "A story"}]}


def pieces(**settings):
    if name == "openai":
        for chunk in sdk.OpenAI(**settings).chat.completions.create(stream=True, **prompt):
            yield chunk.choices[0].delta.content
    else:
        with sdk.Anthropic(**settings).messages.stream(**prompt) as stream:
            yield from stream.text_stream


for call, (url, key) in enumerate(zip(calls[::2], calls[1::2], strict=True), start=1):
    try:
        for number, piece in enumerate(pieces(base_url=url, api_key=key, max_retries=0)):
            print(f"piece {number}: {piece}", file=sys.stderr)
        print(f"call {call} ended", file=sys.stderr)
    except sdk.APIError as error:
        status = getattr(error, "status_code", error.__cause__)
        print(f"call {call} failed: {status}", file=sys.stderr)
