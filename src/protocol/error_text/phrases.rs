//! The phrases of errors, as regular expressions over ASCII that ignore case. `wordings.txt` has examples to test them.

use super::Sign;

/// Names that stand for a part of a pattern.
pub const SHORTHANDS: [(&str, &str); 7] = [
    // The digits of a status are the only thing that a pattern may capture.
    ("<status>", r"([45]\d\d)\b"),
    // What may come between a name and its value, in prose or in JSON that may itself be quoted.
    ("<is>", r#"[ :="'`\\(\[]{0,8}"#),
    ("<quote>", r#"\\?["'`]"#),
    // The end of a clause. A full stop or a comma inside a number or a name is none.
    ("<end>", r#"(?:[ \t\r]*(?:$|[;!"'`\\)\]}({\[<|]|[.,:-](?:$|[\s"'\\]))|,\\?")"#),
    ("<span>", r"\d[\d.]* ?[a-z]*"),
    // The words for a part of a request.
    ("<input>", r"(?:keyword|arg\w*|param\w*|options?|fields?|propert\w+|keys?|settings?|flags?)"),
    // A word that shows the word before it to be the name of an argument.
    (
        "<rule>",
        concat!(
            r"(?:must|should|cannot|can't|needs|has to|expect\w*|required|invalid|exceeds|out of range|too \w+|",
            r"param\w*|arg\w*|value|option|field|setting|property|is|was (?:not|set)|input)\b",
        ),
    ),
];

/// A URL can hold any word or number, so [`URL_MARK`] replaces it.
pub const URL: &str = r#"\b[a-z][a-z0-9]{1,9}://[^\s"'<>\\]*[^\s"'<>\\:,.)]"#;
pub const URL_MARK: &str = "URL";

/// Phrases that use the words below for something else. They are removed before the text is read.
pub const MENTIONS: &[&str] = &[
    r"\\[nrt]",
    // An argument or a setting.
    r#"\b(?:read|write|socket|request|connect|connection|gateway)?[ _-]?time-?out(?:<quote>)?:? (?:of <span> |\(?<span>\)? )?<rule>"#,
    r"\b\w+timeout ?=",
    r"\b(?:field|setting|option|key|argument|parameter|property):? (?:<quote>)?time-?out\b",
    // Only words that describe a timeout may come between, since "could not set status: timeout" reports one.
    concat!(
        r"\b(?:set|increase|raise|adjust|specify|provide|pass|use|invalid|missing|required|unsupported)",
        r"(?: (?:an?|the|your|its|this|for|of|valid|positive|default|custom|(?:larg|long|high|bigg|short|low|small)er|",
        r"required|value|type|request|read|write|socket|client|connect\w*|<input>)){0,3}:? (?:<quote>)?time-?out\b",
    ),
    r"\b(?:unknown|unexpected)(?: (?:value for|<input>)){1,2}:? (?:<quote>)?time-?out\b",
    r"\b\w*time(?:d[ _]?)?out(?:<quote>)? ?[:=] ?(?:false|null|none)\b",
    r"\bretry[ _-]?after<is>(?:null|none|undefined)\b",
    // The name of something of the user's.
    r#"<quote>[^"'`\n]{1,80}<quote>(?: was| is)? (?:not found|already exists|does not exist|not a valid)"#,
    r#"\b(?:titled?|named|called|branch|file|issue|label|column|table|tool|query|matching|subject|summary) <quote>[^"'`\n]{1,80}<quote>"#,
    r"\b(?:line|port|column|row|offset|position|(?:exit|zip|postal|area) (?:code|status)):? \d+",
    r"#\d+",
    // A timeout that ends something other than the wait for a reply.
    r"\b(?:session|login|token|link|invit\w+|offer|cart|lease|reservation)(?: has| had)? time(?:d[ -])?out",
    r"\b(?:statement|lock|lock wait|idle|inactivity)[ _-]timeout\b",
    r"\bgit fetch\b",
    // The code of a refusal is the application's own, and no HTTP status.
    r"\b(?:declined|denied|insufficient \w+)(?: by(?: \w+){1,3})?[ ,:(\[]{1,3}(?:with )?(?:error |reason )?code<is>5\d\d\b",
    // A cancellation that is the state of a record, and not the end of a request.
    r"\bcancell?ed by (?:its|their|the|an?) (?:owner|assignee|author|creator|organi[sz]er|customer|manager|admin\w*)\b",
    concat!(
        r"\bcancell?ed(?: by(?: \w+){1,2})?,? (?:so|and) (?:it )?(?:cannot|can't|can no longer) be ",
        r"(?:edited|updated|changed|modified|reopened|assigned|approved|deleted)\b",
    ),
];

pub const SIGNS: &[(Sign, &[&str])] = &[
    (
        Sign::ReadTimeout,
        &[
            // Python, Java and Go.
            r"\b(?:read|write) (?:operation )?timed out",
            r"(?-i)\b(?:Read|Write)Timeout(?:Error|Exception)?\b",
            r"\b(?:read|write) timeout (?:on|while|after)\b",
            r"\btimeout on reading\b",
            r"\b(?:read|write) tcp \S+ i/o timeout",
            // Node.
            r"\b(?:headers|body)[ _]?timeout ?error\b|\bund_err_(?:headers|body)_timeout\b",
            r"\b(?:read|write) etimedout\b|\besockettimedout\b",
            // The MCP SDKs and clients.
            r"-32001: request timed out|\bno response or progress\b",
        ],
    ),
    (
        Sign::Timeout,
        &[
            r"(?:^|[^\w/.-]|\.\s)timed[ -]out\b|\betimedout\b",
            r"<is>(?-i:TIMED_OUT|Timed[Oo]ut)\b|\b(?:net::)?err_\w*timed_out\b|\btimed_?out<is>true\b",
            r"time(?:d)?_?out_?(?:error|exception|expired)\b",
            r"\btime-?out (?:of <span> |\(<span>\) |<span> )?(?:was |has |has been )?(?:exceeded|expired|reached|occurred|elapsed|hit)\b",
            r"\btime-?out:? (?:error|after|while|waiting|awaiting|when|during|calling|contacting|reading|sending|from|on|at)\b",
            r"\b(?:exceeded|reached|hit) (?:\w+ ){0,3}time(?:-?out| limit)\b",
            r"\b(?:request|response|read|socket|stream|network|i/o|http|connection|operation|execution|call|query)[ _]?time-?out<end>",
            r"(?:upstream|backend|server|service|api|provider|database|command|invocation)[ _]time-?out<end>",
            r"\b(?:due to|because of|with|by|a) time-?out<end>",
            r#"(?:^|\b(?:error|failed|failure|exception|reason|cause|code|type|status|message)\\?["']?: ?(?:<quote>)?|: )time-?out<end>"#,
            r"\b(?:deadline|time limit)[ _]?(?:exceeded|has elapsed|expired)\b|\bexecution expired\b",
            r"\b(?:did not|didn't|could not|couldn't|failed to) (?:respond|answer)\b|\b(?:not|stopped) responding\b",
            r"\bdid not reply\b|\b(?:took|taking) too long to (?:respond|reply)\b",
            r"\bno (?:response|reply) (?:from|received|was received|within|after)\b",
        ],
    ),
    (
        Sign::Abort,
        &[
            r"\baborterror\b|\bcancell?ed(?:error|exception)\b|(?:task|operation)cancell?edexception\b",
            r"\b(?:operation|request|call|task) (?:was |has been )(?:aborted|cancell?ed|interrupted)\b",
            r"\b(?:operation|request|context) (?:aborted|cancell?ed)\b|\buser (?:aborted|cancell?ed)\b",
            r"\bkeyboardinterrupt\b|\binterruptedexception\b|\bcancellationexception\b",
            r"\A(?:error: )?(?:aborted|cancell?ed|interrupted)(?:<end>| by\b)",
        ],
    ),
    (
        Sign::BrokenConnection,
        &[
            r"\b(?:connection (?:\d+ )?(?:to|with)(?: \S+){1,4}|connection|socket|stream|transport) (?:was |is |has been )?(?:\w+ly )?(?:reset|closed|lost|aborted|broken|dropped|terminated|interrupted|severed|ended|disconnected)\b",
            r"\b(?:connection_?(?:reset|closed|aborted|lost)|broken_?pipe|(?:remote|server)_?disconnected)(?:error|exception)?\b",
            r"\b(?:closed|reset|dropped|lost|terminated|aborted) (?:the )?connection\b|\bclosed network connection\b",
            r"\b(?:server|remote|peer|upstream|backend) (?:has )?(?:disconnected|hung up|gone away)\b",
            r"\b(?:econnreset|econnaborted|epipe|und_err_socket)\b|\bbroken pipe\b|\breset by peer\b",
            r"\berr_(?:connection_(?:reset|closed|aborted)|empty_response|stream_premature_close|incomplete_chunked_encoding|http2_\w+)\b",
            r"\breset before headers\b|\bchannel closed<end>|\bend of file reached\b|\bunexpected eof<end>",
            r"\b(?:reply|response) was lost\b|\blost (?:the )?(?:reply|response)\b",
            // Python.
            r"\b(?:incompleteread|chunkedencodingerror|remoteprotocolerror|readerror|writeerror)\b",
            r"\bresponse (?:payload is not completed|ended prematurely)\b|\b(?:closed|broken)resource(?:error)?\b",
            r"\beof (?:occurred in violation|detected)\b",
            // Node.
            r"\bsocket hang ?up\b|\bother side closed\b|\bpremature(?:ly)? ?close|\baborted pending request\b",
            r"error: terminated<end>|\Aterminated\z|\binvalid response body while trying to fetch\b",
            // Go and gRPC.
            r"(?-i)(?:URL\\?\x22?|read\w*|desc =|server):? (?:unexpected )?EOF\b",
            r"\btransport is closing\b|\brst_stream\b|\bsent goaway\b|\bclosed idle connection\b|\bstream error: stream id\b",
            // Java and curl.
            r"\bunexpected end of (?:file from server|stream)\b|\bheader parser received no bytes\b",
            r"\bnohttpresponseexception\b|\bfixed content-length: \d+, bytes received\b",
            r"\bempty reply from server\b|\btransfer closed with\b|\b(?:recv|send) failure\b|\bwas not closed cleanly\b",
            // Rust, and databases.
            r"\bincompletemessage\b|\berror reading a body from connection\b",
            r"\b(?:could not receive data from server|communications link failure)\b",
        ],
    ),
    (
        Sign::FailedFetch,
        &[
            r"\bfetch failed\b|\bfailed to fetch<end>|\berror (?:sending|occurred while sending the) request\b",
            r"\b(?:network|connection|transport|transport send) (?:error|failure)\b|(?:connection|network|transport)error\b|\bnetwork request failed\b",
            r"\bcode = unavailable\b|\bstatuscode\.unavailable\b|\b14 unavailable\b",
        ],
    ),
    (
        Sign::NotConnected,
        &[
            r"\b(?:connection[ _]?refused|econnrefused|actively refused|err_connection_refused)",
            r"\b(?:failed to|could not|couldn't|cannot|can't|unable to) (?:connect|establish|resolve host|translate host)\b",
            r"\b(?:newconnectionerror|endpointconnectionerror|connecterror|connectexception|clientconnector\w*error)\b",
            r"\bconnect[ _]?time(?:d )?out|\bconnect e[a-z]+\b|\btcp connect error\b|\bclient error \(connect\)|\bdial (?:tcp|udp|unix)",
            r"\bconnection timeout to host\b|\(28\) connection timed out\b|\bwaiting for (?:a )?connection\b|\bnet::opentimeout\b",
            r"\btime(?:d )?out (?:while )?(?:connecting|trying to connect|establishing)\b|\bhandshake (?:operation )?time(?:d )?out\b",
            r"\btimeout awaiting '(?:lookup|connect|secureconnect|socket)'|\bconnection to server at [^\n]{1,80} failed\b",
            r"\bconnection attempt (?:timed out|failed)\b|\b(?:invalid|failed to parse) url\b",
            r"\bpooltimeout\b|\bconnection from (?:the )?(?:connection )?pool\b",
            r"\b(?:enotfound|eai_again|ehostunreach|enetunreach|getaddrinfo|gaierror|unknownhostexception|err_name_not_resolved)\b",
            r"\b(?:name or service not known|name ?resolution|no such host|nodename nor servname|dns (?:error|lookup|resolution))",
            r"\bno route to host\b|\bnetwork is unreachable\b|\bresolving timed out\b",
            r"\bcertificate[ _](?:verify[ _]failed|has expired)\b|\bself[ -]signed certificate\b|\binvalid peer certificate\b",
            r"\brejected with a 4xx or not sent\b",
        ],
    ),
    (
        Sign::ServerError,
        &[
            r"\b(?:internal[ _]?server[ _]?error|bad[ _]?gateway|gateway[ _]?time[ -]?out)",
            r"\ban error occurred \(internal(?:error|failure)\)|\b5xx\b",
        ],
    ),
    (
        Sign::Unavailable,
        &[
            r"\b(?:service|server)(?:[ _]?unavailable| (?:is )?(?:temporarily|currently) unavailable| is unavailable<end>)",
        ],
    ),
    (Sign::RetryAfter, &[r"\bretry[ _-]?after\w*(?: header)?<is>(?:\d|(?:mon|tue|wed|thu|fri|sat|sun),)"]),
    (
        Sign::RateLimit,
        &[
            r"\btoo[ _]?many[ _]?requests",
            r"\brate[ _-]?limit(?:ed|[ _]?(?:exceeded|reached|hit|error))\b|\b(?:exceeded|hit) (?:\w+ ){0,2}rate limit\b",
            r"\bthrottlingexception\b",
        ],
    ),
    (
        Sign::InvalidInput,
        &[
            r"\b(?:invalid|unknown|unexpected|unrecognized|missing|missing required) (?:keyword )?(?:arg\w*|param\w*|option|field|property)\b",
            // An input stream is part of a connection.
            r"\b(?:invalid|unknown|unexpected|unrecognized|missing|missing required) input(?:<end>|:| (?:for|in|at|on|to|value|type|syntax|data|format|param\w*|arg\w*|field)\b)",
            r"\bvalidation (?:errors? for|failed)\b|\binput validation error\b",
        ],
    ),
];

/// The ways to state an HTTP status. A number by itself may be an id or an amount.
pub const STATUSES: &[&str] = &[
    r"\bhttp(?:_|/[\d.]+|[ _]?error|[ _]?code)?<is><status>",
    r"(?:status(?:[ _]?code)?|response[ _]?code)(?: of| was)?<is><status>",
    r"(?:error|exception|error[ _]?code|failed|failed with|occurred|returned|responded|responded with|response|answered|retries|attempts|\bapi|\bserver)<is><status><end>",
    r#"(?:["'({,] ?|\bwith )code<is><status><end>"#,
    r"\b(?:returned|responded with|got|received|with) an? <status>(?:<end>| (?:error|response|status|from)\b)",
    r"\b(?:returned|responded with|failed with|got|received|error|many) <status> (?:errors?|responses?|status|from|for|when|while|on)\b",
    r"\berror <status> [a-z]+ing\b",
    r"\b<status>[ :,(-]{1,3}(?:internal error|(?:server|client) error|status code)",
    r"\b(4\d\d)[ :,(-]{1,3}(?:bad request|unauthorized|forbidden|not found|conflict|unprocessable|request time-?out|too many)",
    r"\A\W?<status>(?:<end>| error\b)",
    // go-github, and the clients that Stainless generates.
    r#"\bURL\\?"?: <status>"#,
];

/// What the MCP clients say when their own request got no response. A tool's error may use these words too.
pub const CLIENT_ERRORS: &[&str] = &[
    r"\b(?:request|operation) timed out|\btimed out after\b|\bno response or progress\b",
    r"\baborterror\b|\bconnection closed\b|\bfetch failed\b|\bsocket hang up\b|\beconnreset\b",
];

/// What the MCP clients say when their transport fails.
pub const TRANSPORT_ERRORS: &[&str] =
    &[r"\berror posting to endpoint\b|\bstreamable http error\b|\btransport dropped\b|\bsession expired\b"];
