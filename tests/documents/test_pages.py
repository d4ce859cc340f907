"""HTML, by itself and in Markdown, and the Markdown of sites' generators."""

import pytest

from keras_transformer.documents.html import Html


def check(run, suffix, page):
    """Each `ö` of `page` is an `o` that is to be translated, and no other is."""
    assert run(suffix, page.replace("ö", "o")) == page and not run.counts.left


@pytest.mark.parametrize(
    "page",
    [
        '<!DOCTYPE html>\r\n<TITLE>Gö</TITLE>\n<style>o > b {}</style><p class="o > o">Gö',
        "<script>if (a<b) go('</p>o')</script>gö<script/>gö<!-- no --> gö <?php echo 1 > o ?>",
        '<pre>o <pre>o</pre> o</pre><div translate="no"><div>o</div>o</div>gö',
        '<ul><li translate="no">No<ul><li>no</ul>no<li>Gö</ul><p>Twö</p>',
        '<div><p class="a notranslate">No <b>no</b><br>no</div>Gö<p translate="no">no<p>Twö',
        '<table><tr translate="no"><td>No<td>no<tr><td>Gö<td translate="no">no</table>Twö',
        "<p>Gö <code>no</p><p>Gö</p>",
        "Gö &amp; &lt; gö &gt;&nbsp;tö &shy; &nosuch; {{ no > 1 }} {% if no > 1 %}gö{% endif %}",
        "Gö hömë.\nTö me\n\nör nöt",
        'Gö <a href="no',
    ],
)
def test_html(run, page):
    check(run, ".html", page)


def test_what_the_translator_reads_of_html():
    page = Html("<p>The <a href=a>cat</a>\n runs <a><code>f</code></a> &amp; &lt;1&gt;.<br>Go")
    assert page.texts == {"The <2>cat</2> runs {3} & <1>.": 1, "Go": 2}


def test_a_page_can_be_filled_again():
    page = Html("<p>a <b>b</b></p>")
    assert (
        not page.fill({"a <1>b</1>": "<1>x</1> <y"}) and page.written() == "<p><b>x</b> &lt;y</p>"
    )
    assert page.fill({"a <1>b</1>": "x"}) == [1] and page.written() == "<p>a <b>b</b></p>"


def test_a_page_declares_its_new_encoding_and_language(run):
    page = '<html lang="{}"><meta charset="{}"><p>Café {}</p>'.format
    source = page("en", "windows-1252", "go").encode("cp1252")
    assert run(".htm", source, target_language="de") == page("de", "utf-8", "gö")
    source = page("en", "iso-8859-1", "“go”").encode("cp1252")  # as browsers read that name
    assert run(".htm", source) == page("en", "utf-8", "“gö”")
    assert run(".htm", page("en", "iso-8859-1", "go")) == page("en", "utf-8", "gö")
    assert run(".htm", "Café go".encode("cp850"), encoding="cp850") == "Café gö"


@pytest.mark.parametrize(
    "page",
    [
        '=== "Linux or so"\n    Gö\n\n<<< @/docs/a.js\n\n--8<-- "go.md"\n\n/// note\nGö\n///',
        "import Foo from 'foo'\n\nexport const o = 1\n\n(go)=\n\n*[HTML]: Gö",
        "".join("  " * depth + "- gö\n" for depth in range(50)) + "\nGö",
        "{% highlight go %}\nno\n\nno\n{% endhighlight %}\nGö\n\n{{ no }} gö {{ no }}",
        "{{< highlight go >}}\nno\n{{< /highlight >}}\n\n{% if no %}\nGö\n{% endif %}",
        "> " * 100 + "gö",
        '!!! note "No"\n\n    Gö\n\n\n    - Gö\n    - Tö\n\n    ```\n    no\n    ```\nGö\n\n    no',
        '=== "No"\n\n    ???+ note\n        Gö\n\n            no\n=== "No"\n\n    | Gö |\n    |-|',
        "- Gö\n\n    !!! note\n\n        Gö\n\n!!! note\n\nGö\n\n" + "- " * 200,
        # Examples 156 to 158, 163 and 165 of CommonMark 0.31.
        '<div id="foo"\n*ho*',
        "<div class\nfoo",
        "<div *???-&&&-<---\n*foo*",
        "<Warning>\n*gö*\n</Warning>",
        "</ins>\n*gö*",
        "<b>\ngö</b> tö",
        "> <p>Gö</p>\n> <b>Gö</b> <code>no\n> no</code> tö",
        'Gö <span translate="no">no *no*</span> <code>a\\_o &amp; [o](o)</code> <var> tö',
        "Gö [`no`](no) tö {: .no }",
        '[Gö]({{ site.no }}/no) tö {{<no a="*no*">}} ör [gö]({% post_url no %})',
        r"Gö \(o^2\) tö \[\cos o\]",
    ],
    ids=lambda page: page[:20],
)
def test_markdown(run, page):
    check(run, ".md", page)


@pytest.mark.parametrize("written", ["<1>x {2}</1>", "<1></1> x {2}"])
def test_a_link_keeps_a_text_of_its_own(run, written):
    for suffix, page in [
        (".md", "a [b](c) <http://d> e"),
        (".html", "a <a href=c>b</a> <a href=d><code>d</code></a> e"),
    ]:
        with pytest.warns(UserWarning, match="Left untranslated"):
            assert run(suffix, page, lambda _: written) == page


def test_a_character_reference_may_lack_its_semicolon(run):
    assert run(".html", "go&nbsp on &copy 2020 &#169 R&D") == "gö\xa0 ön © 2020 © R&amp;D"


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_text_in_attributes_stays_and_is_named(run, suffix):
    page = '<p title="No">Gö</p>\n\n<img alt="">\n\nGö <img ALT=No> tö'
    with pytest.warns(UserWarning, match="attributes.*lines 1(,| and) 5"):
        check(run, suffix, page)


def test_a_table_that_only_other_parsers_read_is_left_and_counted(run):
    page = "| Go | `a|b` |\n|---|---|\n| To | 3 |\n"
    with pytest.warns(UserWarning, match="Left untranslated"):
        assert run(".md", page) == page and run.counts.left == 1


def test_prose_that_starts_like_a_note_is_translated(run):
    assert run(".md", "!!! Go, now") == r"\!!! Gö, nöw"
