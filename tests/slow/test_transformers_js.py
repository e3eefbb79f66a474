"""An imported family's export to ONNX translates in transformers.js as it does here."""

import json
import subprocess

import pytest

from sockeye_lite.inference import Translator
from tests.pretrained import FOLDER, expected
from tests.toy import call

PROGRAM = """
import { pipeline } from "@huggingface/transformers";
const [folder, lines] = process.argv.slice(1);
const translate = await pipeline("text2text-generation", folder, { local_files_only: true });
const outputs = [];
for (const line of JSON.parse(lines)) outputs.push(...(await translate(line, { max_new_tokens: 100 })));
console.log(JSON.stringify(outputs.map((each) => each.generated_text)));
"""


@pytest.mark.parametrize("family", ["t5-small", "t5", "mt5", "marian"])
def test_it_has_our_greedy_outputs(transformers_js, family, tmp_path):
    model, prefix, lines = FOLDER / family, None, ["Open the file.", "The old dog runs across a street."]
    if family == "t5-small":
        model, prefix = "hf:google-t5/t5-small", "translate English to German:"
    else:
        stored = expected(family)
        lines = [source for source, output in zip(stored["sources"], stored["beam 1"], strict=True) if len(output) < 25]
    flags = ["--source-prefix", prefix] if prefix else []
    assert call("export", "-m", model, "--format", "onnx", *flags, "-o", tmp_path).returncode == 0
    command = ["node", "--input-type=module", "-e", PROGRAM, tmp_path, json.dumps(lines)]
    output = subprocess.check_output(command, cwd=transformers_js, timeout=300)
    ours = Translator.load(model, beam_size=1, text_handling=False, source_prefix=prefix).translate(lines)
    assert len(lines) > 1 and json.loads(output.splitlines()[-1]) == ours
