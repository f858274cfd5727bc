"""Models with some of their stages replaced."""

from dataclasses import replace

from boxwise.runtime.links import NoLinks


def altered(model, *, catalog=None, **stages):
    """Return a model of the same kind, as it would be had `fit` given these."""
    return model.of(replace(model.fitted, **stages, **({} if catalog is None else {"links": NoLinks(catalog)})))
