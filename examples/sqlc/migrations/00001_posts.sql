-- +goose Up
CREATE TABLE posts (
  id    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  title text NOT NULL
);

CREATE TABLE votes (
  post_id bigint NOT NULL REFERENCES posts,
  voter   text NOT NULL,
  points  integer NOT NULL CHECK (points IN (-1, 1)),
  PRIMARY KEY (post_id, voter)
);

-- +goose Down
DROP TABLE votes, posts;
