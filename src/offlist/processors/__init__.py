"""Logits processors for `transformers`: `Probe`, `CertifiedSearch` and `AwareSearch`."""
