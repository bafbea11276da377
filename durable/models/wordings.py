"""How providers word their errors. Each pattern is searched for in an error's JSON, in lower case."""


def _any(*patterns: str) -> str:
    return "|".join(patterns)  # It is compiled when an error needs it, so that no process starts later for it.


NO_ACCESS = _any(
    r"insufficient.(quota|balance|credit|funds)",
    r"credit.balance",
    r"spend_limit|usage limits|usage_limit_exceeded|exceeded_current_quota",
    r"billing_(error|hard_limit|not_active|required|unavailable)",
    r"organization_on_hold",
    r"api key not valid|api_key_invalid",
)
UNKNOWN_MODEL_CODE = _any(r"model_not_found|model_decommissioned|deploymentnotfound")
UNKNOWN_MODEL = _any(
    r"(unknown|invalid|no such|not a valid) model\b(?! (input|output|response))",
    r"model identifier is invalid",
    r"\bmodel:? \S+ (is |was )?(not found|does not exist)",
)

# One request is more than the account may send in a minute, so waiting cannot help.
TOO_LARGE_FOR_ACCOUNT = _any(r"request too large.*(tokens per|\btpm\b)")
OVERFLOW = _any(
    r"context.(length|window).exceeded|exceed_context_size|context (the )?overflow",
    r"(maximum|max) (context|prompt|model) length|max_model_len",
    r"(exceed\w*|(greater|larger|longer) than) [^.]{0,40}context (length|window|size|limit)",
    r"context (length|window|size) [^.]{0,30}(exceeded|too small|full)",
    r"(prompt|input) (is )?too long",
    r"input token count.*exceeds|exceeded model token limit|reduce the length of the messages",
    r"inputs. tokens \+",
)
# Any subject together with any excess means an overflow, unless the limit is the reply's or is one that passes.
SIZE_SUBJECT = _any(r"\b(tokens?|prompts?|inputs?|conversation|history|sequence|payload|request body)\b")
SIZE_EXCESS = _any(r"\btoo (long|large|big|many)\b|\bexceed|(greater|larger|longer) than|(not|n't) fit\b")
REPLY_LIMIT = _any(r"max_\w*tokens|budget_tokens|(output|completion|maximum) tokens")
PASSING_LIMIT = _any(
    r"\brate\b|rate.?limit|quota|throttl|\bper (second|minute|hour|day)|\b(tpm|concurren\w+|queue\w*|capacity)\b",
    r"\b(wait|retry|again|later|busy|overloaded|deadline|time|timed|timeout|retries|requests)\b",
)

STALE_REASONING = _any(
    r"bound to a different conversation",
    r"signature.{0,20}thinking|thinking.{0,30}signature|thinking.{0,80}cannot be modified",
    r"invalid_encrypted_content|'rs_\w+' not found",
    r"of type 'reasoning'|required 'reasoning' item|reasoning input items",
    r"thought.signature",
)
ROLE_ORDER = _any(r"roles must alternate|role 'user' after role 'tool'")
FILTERED = _any(
    r"content_filter|content filtering policy",
    r"(?<!image_)content_policy|(cyber|bio|misalignment)_policy",
    r"invalid_prompt",
)

# A file is at fault if an error names a kind of media together with a flaw, or has one of the phrases about files.
MEDIA = _any(r"(?<![\w/.-])(images?|image_url|input_image|pdfs?|multimodal|media.type)(?![\w/-])", r"\.(image|pdf)\.")
FLAW = _any(
    r"\b(invalid|bad|corrupt\w*|malformed|unsupported|unable|cannot|failed|empty|encrypted|protected|exceeds?)\b",
    r"\b(not|n't) (a |be )?(valid|support|allowed|process|match|read|decode|open)",
    r"\btoo (large|small|big|many)\b|only supported|input should be|unknown variant|at most|maximum of",
)
FILE_FAULT = _any(
    r'code":"\w*(image|pdf|invalid_file|unsupported_file|file_parse|file_too|media_processing)',
    r"\b(invalid|unsupported|corrupt\w*|malformed) (file|document) (type|format|data|content)",
    r"\b(process|parse|decode|read) (the |this )?(uploaded |attached )(file|document)",
    r"\b(file|document) (size exceeds|is too large|is corrupt)",
    r"\b(file|document) (types?|formats?|inputs?|content( types?)?) (is |are )?not supported",
    r"file you uploaded|\.file_data\b|\.document\.source",
)
# What a server says, under whatever status, when its model takes no images or cannot load this one.
CANNOT_SEE = _any(r"image input is not supported|support image input|failed to load image")
TOO_MANY_FILES = _any(r"too much media|too many images|many-image|maximum of \d+ pdf pages", r'_pixels":2000\b')

TOOL = _any(r"\btools[.\[]\d|schema for function")
SETTING = _any(
    r"effort|_tokens|temperature|top_[pk]|\btools\b|tool_choice|schema|parameter|\bmodel\b",
    r"(unknown|unrecognized|unexpected|extra) (request )?(field|argument|input|key)",
    r"\b(beta|header|version|account|organization|region)s?\b|data_residency",
)
