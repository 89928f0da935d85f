"""Linear models of one raw score under a convex loss: Tweedie's and Cox's."""

from hybjax.models.glm import cox, tweedie  # noqa: F401 (they register)
