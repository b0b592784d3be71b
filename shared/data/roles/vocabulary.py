"""What other tools call each column, in the spelling of `plain_name`. Of a table's names, the earliest here is used."""

QUERY_ID = ("queryid", "qid", "questionid", "topicid")
QUERY = ("query", "question", "anchor", "querytext", "sentence1", "messages")
PASSAGE_ID = ("passageid", "corpusid", "docid", "pid", "documentid", "psgid")
PASSAGE = ("text", "contents", "passage", "passagetext", "document", "doc", "context", "content", "body")
OWN_ID = ("_id", "id")
LABEL = ("label", "labels", "relevance", "grade", "rel", "relevant", "isrelevant", "judgment", "judgement")
SCORE = ("score", "scores")

# All of these are used, and each may be numbered: negative_1, negative_2.
POSITIVES = ("positive", "positives", "pos", "positivectxs", "positivepassages", "positivepassage", "positivetext")
POSITIVES += ("positivemessages",)
POSITIVE_IDS = ("positiveid", "positiveids", "positivepid", "posid", "pospid", "positivedocumentids", "docida")
NEGATIVES = ("negative", "negatives", "neg", "hardnegative", "hardnegatives", "hardnegativectxs", "negativectxs")
NEGATIVES += ("negativepassages", "negativepassage", "negativetext", "negativemessages", "rejectedresponse")
NEGATIVE_IDS = ("negativeid", "negativeids", "negativepid", "negid", "negpid", "negativedocumentids", "docidb")

# These stand for the positive where nothing says so more plainly. A title goes only with a document, not an answer.
DOCUMENTS = (*PASSAGE[1:], "passages", "documents", "docs")
ANSWERS = ("answer", "response", "sentence2")

POSITIVE_SCORES, NEGATIVE_SCORES = ("posscores", "positivescores"), ("negscores", "negativescores")
SPLIT = ("split",)

VERDICT = ("verdict", "relevant")
CLICKS = ("clicks", "count", "clickcount")
CATEGORY = ("category", "categories", "categorypath", "path")
OTHER_PASSAGE_ID = ("otherid", "otherpassageid", "otherdocid", "othercorpusid")

KNOWN = {*QUERY_ID, *QUERY, *PASSAGE_ID, *PASSAGE, *OWN_ID, *LABEL, *SCORE, *DOCUMENTS, *ANSWERS, *SPLIT, "title"}
KNOWN |= {*POSITIVES, *POSITIVE_IDS, *NEGATIVES, *NEGATIVE_IDS, *VERDICT, *CLICKS, *CATEGORY, *OTHER_PASSAGE_ID}
