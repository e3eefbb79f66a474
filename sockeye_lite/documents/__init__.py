"""Documents: files that are translated into the same format, with nothing changed but their text."""

from sockeye_lite.documents.catalogue import Catalogue
from sockeye_lite.documents.document import Document
from sockeye_lite.documents.html import Html
from sockeye_lite.documents.subtitles import Ass, Srt, WebVtt
from sockeye_lite.documents.xliff import Xliff

DOCUMENTS: dict[str, type[Document]] = {
    "ass": Ass,
    "html": Html,
    "po": Catalogue,
    "srt": Srt,
    "vtt": WebVtt,
    "xliff": Xliff,
}
