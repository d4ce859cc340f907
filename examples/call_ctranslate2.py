"""Call a CTranslate2 export. This needs only the ctranslate2 and sentencepiece packages.

python examples/call_ctranslate2.py ct2_model "A sentence." "Another one."
"""

import sys

import ctranslate2
import sentencepiece

folder, *sentences = sys.argv[1:]
source = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/source.spm")
target = sentencepiece.SentencePieceProcessor(model_file=f"{folder}/target.spm")
translator = ctranslate2.Translator(folder)
pieces = source.encode(sentences, out_type=str)
for result in translator.translate_batch(pieces, beam_size=1, max_batch_size=64):
    print(target.decode(result.hypotheses[0]))
