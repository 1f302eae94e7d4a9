-- A fence is the greatest token that has read its row.
CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL, fence BIGINT NOT NULL DEFAULT 0);
CREATE TABLE leader (fence BIGINT NOT NULL, replica TEXT, since TIMESTAMPTZ);
INSERT INTO leader VALUES (0);

-- The caller chooses an order's id, which makes it the idempotency key.
CREATE TABLE orders (
    id BIGINT PRIMARY KEY, buyer BIGINT NOT NULL, seller BIGINT NOT NULL, price BIGINT NOT NULL, is_paid BOOLEAN NOT NULL
);

-- It has no unique key: only the leader's fence keeps an order from being shipped twice.
CREATE TABLE shipments (order_id BIGINT NOT NULL);

CREATE TABLE statements (period BIGINT PRIMARY KEY, total BIGINT NOT NULL, runs INT NOT NULL DEFAULT 1);
