import json
import os

from sqlalchemy import create_engine, make_url, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    account: Mapped[str]
    total: Mapped[int]


engine = create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))

with Session(engine) as session, session.begin():
    order = Order(account="acme", total=2400)
    session.add(order)
    session.flush()  # Gives the order its id.
    data = json.dumps({"id": order.id, "account": order.account, "total": order.total})
    message_id = session.scalar(
        text("SELECT hookline.send(:tenant, :type, :data, subject => :subject)"),
        {"tenant": order.account, "type": "order.paid", "data": data, "subject": f"order:{order.id}"},
    )

print(message_id)
