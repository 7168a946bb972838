-- about: a document per parent, with its children in order
-- rows: 150000
-- schema
CREATE TABLE posts (id int PRIMARY KEY, title text);
CREATE TABLE users (id int PRIMARY KEY, name text);
CREATE TABLE comments (id serial PRIMARY KEY, post_id int REFERENCES posts, user_id int REFERENCES users, body text);
CREATE INDEX ON comments (post_id);
CREATE INDEX ON comments (user_id);
-- query
SELECT p.id, p.title, jsonb_agg(jsonb_build_object('by', u.name, 'body', c.body) ORDER BY c.id) AS thread
FROM posts p JOIN comments c ON c.post_id = p.id JOIN users u ON u.id = c.user_id GROUP BY p.id
-- data
INSERT INTO posts SELECT i, 'post ' || i FROM generate_series(1, 20000) i;
INSERT INTO users SELECT i, 'user ' || i FROM generate_series(1, 20000) i;
INSERT INTO comments (post_id, user_id, body) SELECT 1 + i % 20000, 1 + i::bigint * 7919 % 19997, md5(i::text) FROM generate_series(1, :rows) i;
-- small
INSERT INTO comments (post_id, user_id, body) VALUES (:turn, 1, 'new');
-- small
UPDATE users SET name = 'renamed' WHERE id = :turn;
