import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { integer, pgTable, text } from "drizzle-orm/pg-core";

const orders = pgTable("orders", {
  id: integer().primaryKey().generatedByDefaultAsIdentity(),
  account: text().notNull(),
  total: integer().notNull(),
});

const db = drizzle({ connection: { connectionString: process.env.DATABASE_URL } });

const messageId = await db.transaction(async (tx) => {
  const [order] = await tx.insert(orders).values({ account: "acme", total: 2400 }).returning();
  const { rows } = await tx.execute<{ id: string }>(sql`
    SELECT hookline.send(${order.account}, 'order.paid', ${order}, subject => ${`order:${order.id}`}) AS id
  `);
  return rows[0].id;
});

console.log(messageId);
await db.$client.end();
