CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT, weight INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40000)
INSERT INTO item SELECT i, printf('item-%08d-%s', i * 7919 % 100003, hex(zeroblob(i % 40))), i % 977 FROM n;
CREATE INDEX by_name ON item(name);
SELECT count(*), sum(length(names)) FROM (SELECT group_concat(upper(name)) AS names FROM item GROUP BY weight);
