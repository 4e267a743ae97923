"""PEtab problems, as one model whose members are the conditions."""
