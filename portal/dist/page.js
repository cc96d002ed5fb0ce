/* Generated from portal/src by "make portal". */
"use strict";(()=>{function t(){location.hash&&history.replaceState({token:location.hash.slice(1)},"",location.pathname),document.querySelector("hookline-portal")?.setAttribute("token",history.state?.token??"")}t();addEventListener("hashchange",t);})();
