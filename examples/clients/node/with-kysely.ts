import { type Generated, Kysely, PostgresDialect, sql } from "kysely";
import pg from "pg";

type Database = { orders: { id: Generated<number>; account: string; total: number } };

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
const db = new Kysely<Database>({ dialect: new PostgresDialect({ pool }) });

const messageId = await db.transaction().execute(async (trx) => {
  const [order] = await trx.insertInto("orders").values({ account: "acme", total: 2400 }).returningAll().execute();
  const { rows } = await sql<{ id: string }>`
    SELECT hookline.send(${order.account}, 'order.paid', ${order}, subject => ${`order:${order.id}`}) AS id
  `.execute(trx);
  return rows[0].id;
});

console.log(messageId);
await db.destroy();
