/** The portal calls this for its first token, and whenever the server refuses the one it has. */
async function getToken() {
  const response = await fetch("/portal-token", { method: "POST" });
  return (await response.json()).token;
}

for (const portal of document.querySelectorAll("hookline-portal")) Object.assign(portal, { getToken });
