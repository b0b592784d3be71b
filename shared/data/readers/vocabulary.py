"""What other tools call each field, in the spelling of `plain_name`. The first that a record has is the one used."""

QUERY_ID = ("queryid", "qid", "questionid", "topicid")
QUERY = ("query", "question", "anchor", "querytext", "sentence1")
PASSAGE_ID = ("passageid", "corpusid", "docid", "pid", "documentid", "psgid")
PASSAGE = ("text", "contents", "passage", "passagetext", "document", "doc", "context", "content", "body")
OWN_ID = ("_id", "id")
GRADE = ("score", "relevance", "grade", "rel", "label")

POSITIVES = ("positive", "positives", "pos", "positivectxs", "positivepassages", "positivepassage", "positivetext")
POSITIVES += (*PASSAGE[1:], "answer", "sentence2", "text")
POSITIVE_IDS = ("positiveid", "positivepid", "posid", "pospid", "positivedocumentids", "docida", *PASSAGE_ID)

# All of these are used, and each may be numbered: negative_1, negative_2.
NEGATIVES = ("negative", "negatives", "neg", "hardnegative", "hardnegatives", "hardnegativectxs", "negativectxs")
NEGATIVES += ("negativepassages", "negativepassage", "negativetext")
NEGATIVE_IDS = ("negativeid", "negativepid", "negid", "negpid", "negativedocumentids", "docidb")

VERDICT = ("verdict", "relevant")
CLICKS = ("clicks", "count", "clickcount")
CATEGORY = ("category", "categories", "categorypath", "path")
OTHER_PASSAGE_ID = ("otherid", "otherpassageid", "otherdocid", "othercorpusid")

KNOWN = {*QUERY_ID, *QUERY, *PASSAGE, *OWN_ID, *GRADE, *POSITIVES, *POSITIVE_IDS, *NEGATIVES, *NEGATIVE_IDS, "title"}
KNOWN |= {*VERDICT, *CLICKS, *CATEGORY, *OTHER_PASSAGE_ID}
