-- A store of format 1 that holds every entry type. Never regenerate it: later versions must read it as it is.
PRAGMA application_id=1885955951;
PRAGMA user_version=1;
BEGIN TRANSACTION;
CREATE TABLE blobs(digest TEXT PRIMARY KEY, body BLOB NOT NULL);
INSERT INTO "blobs" VALUES('964904eafc5221040e0f9734a7d5638b435e0220bc9bd7839e3da75244f58332',CAST('{"system_prompt":"Be brief.","skills":{},"agents":{},"instructions":[],"tools":{"send":"8cf5c43fc0c6b6403c47ea89952f05401e6ce827c71b850cda7f70fef7f4c809","pay":"7155b20424c54c4c9aff002b074a9e561ff317d0aff162624e999c2f4a2f482e","hang":"610e1b65b8c06f11f70039a1a5060752896b542c5e772a8086766231ffcb961a","read_result":"7d5f18bb26b0701c20768b0557566200e82161ef51f0a826090e09577015febd"}}' AS BLOB));
CREATE TABLE entries(session BIGINT, seq BIGINT, body BLOB NOT NULL, PRIMARY KEY(session, seq));
INSERT INTO "entries" VALUES(1,1,CAST('{"type":"setup","id":1,"at":1798893753.066,"workdir":"/tmp/repo","snapshot":"964904eafc5221040e0f9734a7d5638b435e0220bc9bd7839e3da75244f58332","tools":["send","pay","hang","read_result"]}' AS BLOB));
INSERT INTO "entries" VALUES(1,2,CAST('{"type":"custom","id":2,"parent":1,"at":1798893753.068,"kind":"seed","data":"''The working directory is /tmp/repo. Today is 2027-01-02.''"}' AS BLOB));
INSERT INTO "entries" VALUES(1,3,CAST('{"type":"message","id":3,"parent":2,"at":1798893753.068,"content":["<environment>The working directory is /tmp/repo. Today is 2027-01-02.</environment>"],"pin":"environment","injection":"meta"}' AS BLOB));
INSERT INTO "entries" VALUES(1,4,CAST('{"type":"run_started","id":4,"parent":3,"at":1798893753.069,"key":"first","settings":{"tenant":"acme"}}' AS BLOB));
INSERT INTO "entries" VALUES(1,5,CAST('{"type":"message","id":5,"parent":4,"at":1798893753.069,"content":["Look.",{"data":"iVBORw0KGgo=","media_type":"image/png","name":"dot.png"}]}' AS BLOB));
INSERT INTO "entries" VALUES(1,6,CAST('{"type":"reply","id":6,"parent":5,"at":1798893754.318,"text":"Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. ","reasoning":"hm","stop":"length","usage":{"input_tokens":305,"output_tokens":91},"model":"anthropic/claude-sonnet-5-6","seconds":1.192,"native":{"origin":"anthropic:145242e8","data":[{"type":"thinking","signature":"c1a7a90d647beb5a..0.f8614916337c19aa"},{"type":"text"}]},"prefix":"2:06ab6942a214bf3f"}' AS BLOB));
INSERT INTO "entries" VALUES(1,7,CAST('{"type":"limit_reached","id":7,"parent":6,"at":1798893754.32,"reason":"the reply reached the model''s output limit: raise max_tokens, or ask it to go on"}' AS BLOB));
INSERT INTO "entries" VALUES(1,8,CAST('{"type":"run_ended","id":8,"parent":7,"at":1798893754.32,"status":"limit","text":"Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. Long words. ","usage":{"input_tokens":305,"output_tokens":91},"reason":"the reply reached the model''s output limit: raise max_tokens, or ask it to go on"}' AS BLOB));
INSERT INTO "entries" VALUES(1,9,CAST('{"type":"run_started","id":9,"parent":8,"at":1798893754.323}' AS BLOB));
INSERT INTO "entries" VALUES(1,10,CAST('{"type":"message","id":10,"parent":9,"at":1798893754.323,"content":["A dead end."]}' AS BLOB));
INSERT INTO "entries" VALUES(1,11,CAST('{"type":"reply","id":11,"parent":10,"at":1798893754.327,"text":"Abandoned.","usage":{"input_tokens":448,"output_tokens":3},"model":"anthropic/claude-sonnet-5-6","seconds":0.004,"prefix":"4:f522040fff0d95f2"}' AS BLOB));
INSERT INTO "entries" VALUES(1,12,CAST('{"type":"run_ended","id":12,"parent":11,"at":1798893754.328,"status":"completed","text":"Abandoned.","usage":{"input_tokens":448,"output_tokens":3}}' AS BLOB));
INSERT INTO "entries" VALUES(1,13,CAST('{"type":"branched","id":13,"parent":8,"at":1798893754.329}' AS BLOB));
INSERT INTO "entries" VALUES(1,14,CAST('{"type":"run_started","id":14,"parent":13,"at":1798893754.331}' AS BLOB));
INSERT INTO "entries" VALUES(1,15,CAST('{"type":"message","id":15,"parent":14,"at":1798893754.331,"content":["Go on."]}' AS BLOB));
INSERT INTO "entries" VALUES(1,16,CAST('{"type":"reply","id":16,"parent":15,"at":1798893754.334,"text":"More words. More words. More words. More words. More words. More words. More words. More words. More words. More words. ","usage":{"input_tokens":447,"output_tokens":31},"model":"anthropic/claude-sonnet-5-6","seconds":0.003,"prefix":"4:2bf3fef0c59fb37a"}' AS BLOB));
INSERT INTO "entries" VALUES(1,17,CAST('{"type":"run_ended","id":17,"parent":16,"at":1798893754.335,"status":"completed","text":"More words. More words. More words. More words. More words. More words. More words. More words. More words. More words. ","usage":{"input_tokens":447,"output_tokens":31}}' AS BLOB));
INSERT INTO "entries" VALUES(1,18,CAST('{"type":"withheld","id":18,"parent":17,"at":1798893754.336,"entry_id":5,"reason":"Private."}' AS BLOB));
INSERT INTO "entries" VALUES(1,19,CAST('{"type":"spent","id":19,"parent":18,"at":1798893754.348,"model":"anthropic/claude-sonnet-5-6","usage":{"input_tokens":283,"output_tokens":2}}' AS BLOB));
INSERT INTO "entries" VALUES(1,20,CAST('{"type":"compacted","id":20,"parent":19,"at":1798893754.349,"summary":"Notes.","keep":[1,2,3],"tail":[14,15,16,17,18]}' AS BLOB));
INSERT INTO "entries" VALUES(1,21,CAST('{"type":"run_started","id":21,"parent":20,"at":1798893754.357}' AS BLOB));
INSERT INTO "entries" VALUES(1,22,CAST('{"type":"reply","id":22,"parent":21,"at":1798893754.364,"text":"Noted.","reasoning":"so","usage":{"input_tokens":377,"output_tokens":3},"model":"anthropic/claude-sonnet-5-6","seconds":0.006,"native":{"origin":"anthropic:145242e8","data":[{"type":"thinking","signature":"f4aae80fd9183751..0.a4644b30bf65c4e4"},{"type":"text"}]},"prefix":"5:22a680ccbf218adb"}' AS BLOB));
INSERT INTO "entries" VALUES(1,23,CAST('{"type":"run_ended","id":23,"parent":22,"at":1798893754.369,"status":"completed","text":"Noted.","usage":{"input_tokens":377,"output_tokens":3}}' AS BLOB));
INSERT INTO "entries" VALUES(1,24,CAST('{"type":"run_started","id":24,"parent":23,"at":1798893754.373}' AS BLOB));
INSERT INTO "entries" VALUES(1,25,CAST('{"type":"message","id":25,"parent":24,"at":1798893754.374,"content":["Pay."]}' AS BLOB));
INSERT INTO "entries" VALUES(1,26,CAST('{"type":"prefix_changed","id":26,"parent":25,"at":1798893754.374}' AS BLOB));
INSERT INTO "entries" VALUES(1,27,CAST('{"type":"reply","id":27,"parent":26,"at":1798893754.38,"calls":[{"name":"send","arguments":{"label":"zero"},"call_id":"c09f633ea193898a3b98e6d9","provider_id":"call_6_0"},{"name":"pay","arguments":{"label":"first"},"call_id":"a9c90eb28d6d492f55ebb754","provider_id":"call_6_1"},{"name":"pay","arguments":{"label":"second"},"call_id":"11c081d7808deca1c4d332cc","provider_id":"call_6_2"}],"reasoning":"hm","usage":{"input_tokens":408,"output_tokens":15},"model":"anthropic/claude-sonnet-5-6","seconds":0.006,"native":{"origin":"anthropic:145242e8","data":[{"type":"thinking","signature":"242dd629b992c7a7..0.e846123a5261b383"},{"type":"tool_use"},{"type":"tool_use"},{"type":"tool_use"}]},"prefix":"6:20a5bb0bfddafeb7"}' AS BLOB));
INSERT INTO "entries" VALUES(1,28,CAST('{"type":"call_started","id":28,"parent":27,"at":1798893754.38,"call_id":"c09f633ea193898a3b98e6d9","name":"send"}' AS BLOB));
INSERT INTO "entries" VALUES(1,29,CAST('{"type":"result","id":29,"parent":28,"at":1798893754.386,"content":["did zero"],"call_id":"c09f633ea193898a3b98e6d9","name":"send"}' AS BLOB));
INSERT INTO "entries" VALUES(1,30,CAST('{"type":"call_paused","id":30,"parent":29,"at":1798893754.391,"call_id":"a9c90eb28d6d492f55ebb754","pending":[{"call_id":"a9c90eb28d6d492f55ebb754","name":"pay","arguments":{"label":"first"},"reason":"pay needs approval","session_id":"ticket"}]}' AS BLOB));
INSERT INTO "entries" VALUES(1,31,CAST('{"type":"call_paused","id":31,"parent":30,"at":1798893754.398,"call_id":"11c081d7808deca1c4d332cc","pending":[{"call_id":"11c081d7808deca1c4d332cc","name":"pay","arguments":{"label":"second"},"reason":"pay needs approval","session_id":"ticket"}]}' AS BLOB));
INSERT INTO "entries" VALUES(1,32,CAST('{"type":"run_ended","id":32,"parent":31,"at":1798893754.405,"status":"paused","usage":{"input_tokens":408,"output_tokens":15}}' AS BLOB));
INSERT INTO "entries" VALUES(1,33,CAST('{"type":"run_resumed","id":33,"parent":32,"at":1798893754.412}' AS BLOB));
INSERT INTO "entries" VALUES(1,34,CAST('{"type":"run_ended","id":34,"parent":33,"at":1798893754.413,"status":"paused","usage":{"input_tokens":408,"output_tokens":15}}' AS BLOB));
INSERT INTO "entries" VALUES(1,35,CAST('{"type":"decision","id":35,"parent":34,"at":1798893754.425,"pending":{"call_id":"a9c90eb28d6d492f55ebb754","name":"pay","arguments":{"label":"first"},"reason":"pay needs approval","session_id":"ticket"},"approved":true}' AS BLOB));
CREATE TABLE mail(session BIGINT, seq BIGINT, body BLOB NOT NULL, token TEXT NOT NULL,
        PRIMARY KEY(session, seq), UNIQUE(session, token));
INSERT INTO "mail" VALUES(1,1,CAST('{"type":"message","content":["Be quick."]}' AS BLOB),'5d45803a4e96118935c81ee9');
CREATE TABLE sessions(
        n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, parent TEXT NOT NULL, status TEXT NOT NULL DEFAULT 'idle',
        workdir TEXT NOT NULL DEFAULT '', head BIGINT NOT NULL DEFAULT 0,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        token TEXT NOT NULL, owner TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,
        posted BIGINT NOT NULL DEFAULT 0, taken BIGINT NOT NULL DEFAULT 0);
INSERT INTO "sessions" VALUES(1,'ticket','','paused','/tmp/repo',35,1.79889375306576228142e+09,1.79889375441351890561e+09,'5e3a451d3b9e02227c3afb65','unknown 1 0',0.0,1,0);
CREATE INDEX sessions_recent ON sessions(parent, updated);
CREATE INDEX sessions_status ON sessions(parent, status, updated);
COMMIT;
