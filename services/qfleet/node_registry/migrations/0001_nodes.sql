-- Each `record` is a row of the writer's state. The other columns find it.

CREATE TABLE nodes (name text PRIMARY KEY, record json NOT NULL);
CREATE TABLE deletions (name text PRIMARY KEY, record json NOT NULL);

-- Other servers' nodes. Only a source's own feed changes its rows, together with its cursor.
CREATE TABLE cache (source text NOT NULL, name text NOT NULL, record json NOT NULL, PRIMARY KEY (source, name));
CREATE TABLE cursors (source text PRIMARY KEY, record json NOT NULL);

CREATE TABLE answers (key uuid PRIMARY KEY, given float8 NOT NULL, record json NOT NULL);
CREATE INDEX answers_by_age ON answers (given);
