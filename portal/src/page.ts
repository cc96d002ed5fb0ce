// The stand-alone page. It moves the token from the address bar to the history entry, where a reload still finds it.

function takeToken(): void {
  if (location.hash) history.replaceState({ token: location.hash.slice(1) }, "", location.pathname);
  document.querySelector("hookline-portal")?.setAttribute("token", history.state?.token ?? "");
}

takeToken();
addEventListener("hashchange", takeToken);
