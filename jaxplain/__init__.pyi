from .errors import JaxplainError as JaxplainError
from .errors import JaxplainWarning as JaxplainWarning
