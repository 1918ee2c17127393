def check_page(page):
    assert page.words.words == ['the', 'sat', 'on', 'cat', 'mat', 'and', 'dog', 'rug']
    assert page.corpus.counts.tolist() == [1200, 600, 600, 300, 300, 300, 300, 300]
    assert (page.covered, page.total) == (3, 4)
