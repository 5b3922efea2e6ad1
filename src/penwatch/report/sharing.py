"""Create a presigned link that opens one day's report in a private bucket without credentials."""

import datetime as dt

from penwatch.report.page import render_day
from penwatch.report.rendering import get_environment
from penwatch.storage.layout import Output


def create_shared_link(output: Output, date: dt.date) -> str | None:
    """Store a copy of the page of `date` with presigned links. Return its URL, valid for 7 days.

    Return None if `output` is a local directory, or if the only credentials are temporary.
    """
    if not output.url.startswith("s3://"):
        return None
    from penwatch.storage.s3 import S3Store
    from penwatch.storage.signing import UrlSigner, load_long_term_keys

    store, access_keys = output.store, load_long_term_keys()
    if not access_keys:
        return None
    assert isinstance(store, S3Store)
    signer = UrlSigner(store, access_keys, store.get_region())
    copy_key, notice_key = output.get_shared_report_key(date), output.get_shared_notice_key(date)

    def build_link(key: str) -> str:
        if key.endswith(".html"):  # The original pages are unusable, as their links are unsigned.
            key = copy_key if key == output.get_report_key(date) else notice_key
        return signer.presign_url(key)

    html, url = render_day(output, date, build_link), signer.presign_url(copy_key)
    signer.check_read_access(output.get_report_key(date))  # Before overwriting a working copy.
    notice = get_environment().get_template("other_days.html")
    store.write(notice_key, notice.render(site=output.site, date=date, report_url=url).encode())
    store.write(copy_key, html.encode())
    return url
