import pytest
from fakes import Fake, accent

from keras_transformer.documents.translation import translate_file


@pytest.fixture
def run(tmp_path):
    """Translates `content` as a file with that suffix, and gives the output's text."""

    def run(suffix, content, function=accent, **options):
        path, output = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        fake = Fake(function)
        run.counts = translate_file(fake, path, output, **options)
        run.texts, run.output = fake.texts, output
        return output.read_bytes().decode()

    return run
