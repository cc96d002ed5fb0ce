import { PrismaPg } from "@prisma/adapter-pg";
import { PrismaClient } from "./generated/client.js";

const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: process.env.DATABASE_URL }) });

const messageId = await prisma.$transaction(async (tx) => {
  const order = await tx.order.create({ data: { account: "acme", total: 2400 } });
  const [message] = await tx.$queryRaw<{ id: string }[]>`
    SELECT hookline.send(${order.account}, 'order.paid', ${order}, subject => ${`order:${order.id}`}) AS id
  `;
  return message.id;
});

console.log(messageId);
await prisma.$disconnect();
