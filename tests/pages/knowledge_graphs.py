from pathlib import Path

import torch


def create_files():
    """Five drugs against pain and five against infections. One triple about aspirin is missing."""
    analgesics = 'aspirin ibuprofen naproxen diclofenac paracetamol'
    antibiotics = 'penicillin amoxicillin cefalexin doxycycline erythromycin'
    rows = [
        f'{drug},{fact}'
        for drugs, facts in [
            (analgesics, ['is a,analgesic', 'treats,pain', 'treats,fever']),
            (antibiotics, ['is a,antibiotic', 'treats,pneumonia', 'treats,tonsillitis']),
        ]
        for drug in drugs.split()
        for fact in facts
    ]
    rows.remove('aspirin,treats,fever')
    Path('triples.csv').write_text('\n'.join(['head,relation,tail', *rows]))


def check_page(page):
    assert page.loaded.predict_tails('aspirin', 'treats', k=1)[0][0] == 'fever'
    assert page.loaded.predict_tails('ketoprofen', 'treats', k=1)[0][0] in ('pain', 'fever')
    assert page.best.shape == (5, 10) and page.score.diff().max() <= 0
    for head, relation, predicted in zip(page.head, page.train.edge_type, page.best, strict=False):
        known_tails = page.tail[(page.head == head) & (page.train.edge_type == relation)]
        assert not torch.isin(predicted, known_tails).any()
