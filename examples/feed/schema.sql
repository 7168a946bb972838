CREATE TABLE scores (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  player varchar(40) NOT NULL,
  points integer NOT NULL
);
