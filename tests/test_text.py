import pytest

from skillyard.core.text import decode_bytes, decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text", ["", "é", "\x1b[31mred\x1b[0m\x0c", "%PDF-1.4 starts a PDF", "a" * 300_000 + "é"], ids=len
)
def test_unicode_is_read_for_certain(text, encoding):
    decoded = decode_bytes(text.encode(encoding))
    assert (decoded.text, decoded.is_guess) == (text, False)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("item,price\nTea,£2.50\nCoffee,£3.10\n", "cp1252"),
        ("id,name\n1,Hélène\n2,Irène\n", "cp1252"),
        ("it’s 80°C", "cp1252"),
        ("id,name\n1,Michał\n2,Paweł\n", "cp1250"),
        ("Příliš žluťoučký kůň", "cp1250"),
        ("ad,soyad\nMehmet,Yıldız\nŞule,Doğan", "cp1254"),
        ("Привет, мир", "cp1251"),
        ("Καλημέρα κόσμε", "cp1253"),
        ("東京都,山田太郎", "cp932"),
        ("姓名,城市\n张三,北京", "gb18030"),
        ("안녕하세요", "cp949"),
        ("a,b\n1,2\n", "utf-16-le"),
    ],
)
def test_another_encoding_is_guessed_and_named(text, encoding):
    decoded = decode_bytes(text.encode(encoding))
    assert (*decoded, decoded.is_guess) == (text, encoding, True)


def test_an_accent_far_into_a_file_counts():
    text = "The quick brown fox.\n" * 20_000 + "Grüße aus Köln"
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize("content", [bytes(range(256)), b"PK\3\4" + bytes(40), "abc é".encode("utf-16")[:-1]])
def test_what_is_not_text_is_refused(content):
    with pytest.raises(UnicodeDecodeError):
        decode_text(content)
